"""The reports on a run and on a grid. docs/experiment-reports.md describes them."""
