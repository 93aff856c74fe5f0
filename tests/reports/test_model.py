import hashlib
import re
import subprocess
import sys
from base64 import b64encode
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
from auditing.planted import crowd, points

import perdure
from perdure.auditing.verdict import ClassResult, Slip
from perdure.reports.model import render
from perdure.store.store import Store

ODD = ["<script>alert(1)</script>", "=1+1", "../x", "שלום (1)", "🍎", "long" * 40, '"><img src=x>', "{{ 7 * 7 }}"]


class Node:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def walk(self):
        for child in self.children:
            if isinstance(child, Node):
                yield child
                yield from child.walk()

    def all(self, tag):
        return [node for node in self.walk() if node.tag == tag]

    def __getitem__(self, identifier):
        return next(node for node in self.walk() if node.attributes.get("id") == identifier)

    @property
    def text(self):
        return " ".join(" ".join(x if isinstance(x, str) else x.text for x in self.children).split())

    def rows(self):
        return [[cell.text for cell in row.children] for body in self.all("tbody") for row in body.all("tr")]

    def facts(self):
        return {term.text: value.text for term, value in zip(self.all("dt"), self.all("dd"), strict=True)}


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("", ())]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(node := Node(tag, attrs))
        if tag not in ("meta", "input"):
            self.open.append(node)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(store, name="shop"):
    parser = Parser()
    parser.feed(render(store, name))
    (root,) = parser.open
    return root


def teach(path, centres, each=60, **options):
    """Learn unit Gaussians, each at a distance along its own axis: `centres` gives (axis, distance) by name."""
    axes, distances = np.repeat(np.array(list(centres.values())), each, axis=0).T
    inputs = np.random.default_rng(axes[0]).normal(size=(len(axes), 16)) + np.eye(16)[axes] * distances[:, None]
    first = {} if path.exists() else {"new": True, "recipe": "lda"}
    return perdure.learn(path, inputs.astype("float32"), np.repeat(list(centres), each), **first, **options)


def written(estimate):
    return f"{estimate.value:.1%} {estimate.low:.1%} to {estimate.high:.1%}, n={estimate.n}"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "model"
    results = [teach(path, {name: (axis, 6) for axis, name in enumerate(ODD)})]
    results += [teach(path, {"slip": (9, 6)}), perdure.rollback(path)]
    results += [teach(path, {"<b>twin": (1, 6)}, force=force) for force in (False, True)]
    return SimpleNamespace(path=path, results=results, page=parse(Store(path), "</title><i>"))


def test_the_headline_is_the_current_version(shop):
    facts = shop.page["headline"].facts()
    assert facts["Current version"] == "3 of 3 versions"
    assert facts["Classes"] == "9 from 540 examples"
    assert facts["Recipe"] == "lda backbone: identity"
    assert facts["Held-out accuracy"] == written(shop.results[-1].verdict.summary.overall)
    assert "it was forced" in shop.page["headline"].text


def test_every_decision_is_told_in_order_with_the_figures_of_learn(shop):
    articles = shop.page["history"].all("article")
    assert [each.attributes["class"] for each in articles] == [
        "accepted",
        "accepted",
        "rolled-back",
        "refused",
        "forced",
    ]
    assert ["off the current lineage" in each.text for each in articles] == [False, True, False, False, False]
    assert "From version 2 to version 1" in articles[2].text
    assert shop.results[3].reasons
    for position in (1, 3, 4):
        article, result = articles[position], shop.results[position]
        facts, summary = article.facts(), result.verdict.summary
        assert facts["Old classes, before"] == written(summary.old_before)
        assert facts["Old, among themselves"] == written(summary.old_among_old)
        assert facts["Old, among all"] == written(summary.old_among_all)
        assert facts["All classes"] == written(summary.overall)
        assert written(summary.new) in article.text
        squeezed = article.text.replace(" ", "")
        for words in (*result.choices, *(x for each in result.verdict.findings for x in (each.evidence, each.advice))):
            assert words.replace(" ", "") in squeezed


def test_classes_follow_the_lineage_and_the_worst_fall_leads(shop):
    first, last = (shop.results[position].verdict.per_class for position in (0, -1))
    rows = shop.page["classes"].rows()
    assert rows[0][0] == "=1+1"
    assert float(rows[0][4]) == pytest.approx(100 * (last["=1+1"].accuracy - first["=1+1"].accuracy))
    assert sorted(row[0] for row in rows) == sorted(last)
    for name, cells, _, now, _ in rows:
        assert cells.split() == [f"{100 * each[name].accuracy:.0f}" for each in (first, last) if name in each]
        assert now == f"{last[name].accuracy:.0%} n={last[name].n}"


def test_confusions_are_those_of_the_current_version(shop):
    confusions = shop.results[-1].verdict.confusions
    assert confusions
    assert shop.page["confusions"].rows() == [[x.label, x.predicted, f"{x.count} of {x.n}"] for x in confusions]


def test_the_six_metrics_are_those_of_learn_beside_their_chance_levels(shop):
    verdict, section = shop.results[-1].verdict, shop.page["standing"]
    for key, panel in zip(verdict.metrics, section.all("figure"), strict=True):
        assert f"{verdict.metrics[key]:.3f} against chance {verdict.chance[key]:.3f}" in panel.text
        heights = [float(y) for y in panel.all("path")[1].attributes["d"].removesuffix("h0").split()[1::2]]
        assert heights == pytest.approx([100 - 100 * shop.results[i].verdict.metrics[key] for i in (0, -1)], abs=0.06)
    rows = {name: figures for name, *figures in section.rows()}
    assert rows == {name: [f"{x:.2f}" for x in each.metrics.values()] for name, each in verdict.per_class.items()}


def test_a_slipping_class_stays_listed_with_its_rival_after_later_versions(tmp_path):
    (slip,) = crowd(tmp_path / "model", "<i>", "<b>near").verdict.slipping
    assert "1 class is slipping" in parse(Store(tmp_path / "model"))["headline"].text
    assert perdure.learn(tmp_path / "model", *points({"far": 7})).accepted
    page = parse(Store(tmp_path / "model"))
    ((name, fall, _, rival, _),) = page["slipping"].rows()
    assert (name, fall, rival) == ("<i>", f"confidence {slip.before:.2f} to {slip.after:.2f} v1 to v2", "<b>near")
    assert "slipping, though" not in page["headline"].text
    for old, new in (("<i>", "mine"), ("<b>near", "<i>")):
        perdure.rename_class(tmp_path / "model", old, new)
    ((name, _, _, rival, now),) = parse(Store(tmp_path / "model"))["slipping"].rows()
    assert (name, rival, now) == ("mine", "<i>", page["slipping"].rows()[0][4])
    perdure.drop_classes(tmp_path / "model", "mine")
    assert not parse(Store(tmp_path / "model"))["slipping"].rows()


def test_names_stay_text_and_nothing_is_loaded(shop):
    page = shop.page
    assert {*ODD, "</title><i>"} <= {node.text for node in page.all("bdi")}
    for node in page.walk():
        assert node.tag not in ("img", "i", "link", "iframe", "object")
        assert not any(key in ("src", "style") or key.startswith("on") for key in node.attributes)
        if "href" in node.attributes:
            assert page[node.attributes["href"].removeprefix("#")]
    assert not re.search(r"https?:|@import|url\((?!#)", page.text)
    (policy,) = (node.attributes["content"] for node in page.all("meta") if "http-equiv" in node.attributes)
    assert policy.startswith("default-src 'none';")
    for tag in ("style", "script"):
        (node,) = page.all(tag)
        digest = b64encode(hashlib.sha256("".join(node.children).encode()).digest()).decode()
        assert f"{tag}-src 'sha256-{digest}';" in policy


def test_direction_controls_are_spelled_out(shop):
    assert parse(Store(shop.path), "a\u202eb\x1b").all("h1")[0].text == r"a\u202eb\x1b"


def test_nothing_held_out_is_unmeasured_and_never_zero(tmp_path):
    teach(tmp_path / "model", {"a": (0, 6), "b": (1, 6)}, each=2)
    page = parse(Store(tmp_path / "model"))
    assert page["headline"].facts()["Held-out accuracy"] == "unmeasured"
    assert page["classes"].rows() == [[f"{name} unjudged", "n/a", "new", "unmeasured", ""] for name in "ab"]
    assert page["history"].facts()["Unjudged"] == "a b"
    assert "%" not in page["accuracy"].text + page["history"].text + page["confusions"].text


def test_a_class_that_is_no_longer_measured_has_not_fallen(tmp_path):
    teach(tmp_path / "model", {"a": (0, 9), "b": (1, 9)}, settings={"probe.keep": "nothing"})
    teach(tmp_path / "model", {"c": (2, 9), "d": (3, 9)})
    page = parse(Store(tmp_path / "model"))
    assert page["classes"].rows()[-1] == ["b unjudged", "100 n/a", "100% v1, n=20", "unmeasured", ""]
    assert "leaves out 2 classes" in page["headline"].text


def test_no_input_hash_or_path_reaches_the_page(tmp_path):
    labels = ["refund", "delivery"] * 30
    texts = [f"confidential {label} request {number}" for number, label in enumerate(labels)]
    assert perdure.learn(tmp_path / "model", texts, labels, new=True, recipe="lda", backbone="ngrams").accepted
    html = render(Store(tmp_path / "model"), "model")
    assert "confidential" not in html
    assert tmp_path.name not in html
    assert not re.search("[0-9a-f]{16}", html)


@pytest.mark.parametrize("folder", ["/home/ann/tuned/", "ann/tuned", r"C:\Users\ann\tuned", "local-dir:~ann/tuned"])
def test_a_backbone_folder_shows_only_its_last_component(shop, folder):
    store = Store(shop.path)
    read = store.version
    store.version = lambda number: read(number).model_copy(update={"recipe": {"method": "lda", "backbone": folder}})
    assert parse(store)["headline"].facts()["Recipe"] == "lda backbone: tuned"


def test_a_thousand_classes_over_a_hundred_versions_stay_small_and_findable(shop):
    store, names = Store(shop.path), [f"product {number}" for number in range(1000)]
    event = store.index.events[0]
    version, decision = store.version(1), store.decision(event.decision)
    six = [dict.fromkeys(decision.verdict.chance, hits / 20.7) for hits in range(21)]
    levels = [ClassResult(n=20, accuracy=hits / 20, before=1, metrics=six[hits]) for hits in range(21)]
    fall = {"metric": "ctl", "before": 0.9, "after": 0.7, "accuracy_before": 1, "accuracy": 1, "n": 20, "rival": None}
    random, versions, decisions, events = np.random.default_rng(0), {}, {}, []
    for number in range(1, 101):
        classes, parent = tuple(names[: 10 * number]), number - 1 or None
        # Fresh noise in every cell is the worst case for the heat map's size.
        results = {name: levels[x] for name, x in zip(classes, random.integers(12, 21, len(classes)), strict=True)}
        if number == 100:
            results["product 500"] = levels[0]
        slips = [Slip(name=name, since=number - 1, **fall) for name in classes[-20:-15]]
        verdict = decision.verdict.model_copy(update={"per_class": results, "slipping": slips})
        versions[number] = version.model_copy(update={"number": number, "parent": parent, "classes": classes})
        decisions[str(number)] = decision.model_copy(update={"new_classes": classes[-10:], "verdict": verdict})
        events.append(event.model_copy(update={"before": parent, "version": number, "decision": str(number)}))
    store.index = store.index.model_copy(update={"events": events})
    store.version, store.decision = versions.get, decisions.get

    page = parse(store)
    listed = [row[0] for row in page["classes"].rows()]
    assert listed[0] == "product 500"
    assert sorted(listed) == sorted(names)
    assert len(page["tail"].rows()) == 975
    assert len(page.all("article")) == 100
    assert [row[0] for row in page["slipping"].rows()][:6] == [*names[980:985], names[970]]
    assert len(page["standing"].rows()) == 1000
    assert len(render(store, "shop").encode()) < 1_500_000


def test_a_report_needs_neither_torch_nor_matplotlib(shop, tmp_path):
    code = "import sys, perdure; perdure.report(*sys.argv[1:]); assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, shop.path, tmp_path / "report.html"], check=True)
