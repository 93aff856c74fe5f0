"""What the shell offers for a recipe.

The names repeat the registry's, because importing that takes torch, and seconds for every press of Tab.
"""

RECIPES = (
    *("auto", "class-means", "lda", "fecam", "ridge", "ranpac", "adopt", "finetune", "joint", "ewc", "si", "lwf"),
    *("er", "a-gem", "der++", "er-ace", "icarl", "podnet", "afc", "foster", "il2a"),
    *("gpm", "sgp", "trgp", "gpcns", "adam-nscl", "owm", "connector", "mean-imm", "mode-imm"),
    *("cmm", "cmm-naive", "cmm-joint", "cmm-ewc", "magmax", "task-arithmetic", "ties", "dare", "fisher-merge"),
    *("regmean", "vcl", "vcl-coreset", "coreset-only", "vgr", "vcl-vgr", "slca", "cofima"),
)
WRAPPERS = ("weighted", "trend", "became", "bound")


def recipes(incomplete: str) -> list[str]:
    """The shell offers files when nothing here fits."""
    host = incomplete.rpartition("+")[0]
    names = [f"{host}+{wrapper}" for wrapper in WRAPPERS] if host.startswith(RECIPES) else RECIPES
    return [name for name in names if name.startswith(incomplete)]
