"""A contract for import-linter, whose wildcards cannot match a name that starts with an underscore."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class PublicOnly(Contract):
    """Outside itself, each of the source packages imports no module with a private part in its name."""

    source_modules = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        imports = []
        for package in self.source_modules:
            inside = {package, *graph.find_descendants(package)}
            for module in sorted(inside):
                outside = graph.find_modules_directly_imported_by(module) - inside
                imports += [f"{module} -> {name}" for name in sorted(outside) if "._" in name]
        return ContractCheck(kept=not imports, metadata={"imports": imports})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["imports"]:
            output.print_error(line)
        output.print_error("If a library needs a private name, core lacks a public feature. Add that instead.")
