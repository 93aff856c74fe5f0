"""An experiment: all that one run needs, checked before any training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perdure.auditing.runs import Preset, Scenario, Setup
from perdure.errors import PerdureError
from perdure.methods import registry
from perdure.nets.backbones import DEFAULTS, SMALL
from perdure.scenarios import presets
from perdure.scenarios.curriculum import Curriculum, cut
from perdure.scenarios.pool import Pool
from perdure.scenarios.spec import OWN_DATA, Benchmark, BenchmarkSpec
from perdure.settings.recipe import Recipe, Values
from perdure.settings.spec import General, ProbeSpec


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    benchmark: Benchmark
    pool: Pool
    curriculum: Curriculum
    setup: Setup


def unresolved(method: str) -> Recipe:
    """A recipe that only knows its keys."""
    return Recipe([*registry.sections(method), BenchmarkSpec], {})


def resolve(chosen: Values, benchmark: Benchmark, preset: Preset) -> Recipe:
    """The preset's settings, overridden by the chosen ones."""
    name = str(chosen.get("method", "auto"))
    keys, method = unresolved(name), registry.find(name)
    given = {keys.full_key(key): value for key, value in chosen.items()}
    if benchmark.dataset == OWN_DATA and preset == "paper":
        raise PerdureError("No paper has a protocol for your own data. Leave --preset out, and use --set.")
    usual = presets.values(preset, registry.names(name), method.frozen, benchmark)
    if given.get("backbone", usual.get("backbone")) != usual.get("backbone") and not _from_scratch(given["backbone"]):
        usual.pop("image_size", None)
    if given.keys() & {"memory.size", "memory.fill"}:
        usual.pop("memory.per_class", None)
    recipe = registry.resolve({key: usual[key] for key in usual if key in keys.fields} | given, [BenchmarkSpec])
    if method.frozen and recipe[BenchmarkSpec].all_outputs:
        raise PerdureError(f"benchmark.all_outputs needs a head that is trained, and {name} solves for its head.")
    if recipe[BenchmarkSpec].label_space == "all" and not recipe[BenchmarkSpec].all_outputs:
        raise PerdureError(
            "benchmark.label_space=all needs benchmark.all_outputs=true. Or set the label space to seen."
        )
    return recipe


def prepare(
    recipe: Recipe, benchmark: Benchmark, scenario: Scenario | None, preset: Preset, pools: Callable[[str], Pool]
) -> Experiment:
    pool, general, spec = pools(benchmark.dataset), recipe[General], recipe[BenchmarkSpec]
    settled: dict[str, Any] = {
        "backbone": general.backbone or DEFAULTS[pool.kind],
        "benchmark.order": benchmark.order(spec),
    }
    recipe = registry.resolve(recipe.values() | settled, [BenchmarkSpec])
    scenario = scenario or ("domain" if benchmark.permuted else "class")
    if scenario == "domain" and not registry.find(general.method).fits_domains:
        raise PerdureError(
            f"{general.method} must know which task an answer belongs to, and in the domain scenario every task has "
            "the same classes. Use --scenario task."
        )
    usual = recipe[ProbeSpec].per_class if registry.find(general.method).frozen else 0
    curriculum = cut(pool, benchmark, scenario, spec, usual if spec.held_out is None else spec.held_out)
    setup = Setup(
        method=general.method,
        benchmark=benchmark.name,
        scenario=scenario,
        preset=preset,
        seed=general.seed,
        order=benchmark.order(spec),
        settings=recipe.values(),
        data=pool.digest,
        classes=curriculum.classes,
        class_tasks=curriculum.class_tasks,
        tasks=curriculum.tasks,
    )
    return Experiment(recipe, benchmark, pool, curriculum, setup)


def _from_scratch(backbone: object) -> bool:
    """A pretrained backbone keeps its own image size."""
    return isinstance(backbone, str) and backbone in SMALL
