"""The five interfaces: Task, Net, Part, Stage and Method."""
