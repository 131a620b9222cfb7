"""Finding a wrong profile or a missing key before anything is spent, by reading the workflow's source."""

import ast
import inspect
from collections.abc import Iterator

from orchestrator.config.profiles import Model, Profiles
from orchestrator.core.errors import PayerUnknown, UsageError
from orchestrator.engine.discovery import is_workflow
from orchestrator.engine.source import Source, parse
from orchestrator.engine.workflow import Workflow


def expected_models(source: Source, workflow: Workflow, profiles: Profiles) -> list[Model]:
    """The first choice of each `agent` call that names its model or profile in a literal, or names none."""
    profiles.validate()
    line = inspect.unwrap(workflow.function).__code__.co_firstlineno
    models: dict[str, Model] = {}
    for path, text in source.modules.values():
        for node in _agent_calls(parse(path, text), line):
            given = {word.arg: word.value for word in node.keywords if word.arg in ("profile", "model", "after", None)}
            literal = {k: v.value for k, v in given.items() if isinstance(v, ast.Constant) and isinstance(v.value, str)}
            if len(literal) < len(given):
                continue  # known only when it runs
            try:
                model = profiles.resolve(literal.get("profile"), literal.get("model")).models[0]
            except PayerUnknown:
                raise
            except UsageError as error:
                place = f"{path}:{node.lineno}: " if literal else ""
                raise UsageError(place + error.message, *error.hints) from None
            models[str(model)] = model
    return list(models.values())


def _agent_calls(tree: ast.AST, workflow_line: int) -> Iterator[ast.Call]:
    """Those outside the file's other workflows."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "agent":
            yield node
        if not is_workflow(node) or node.decorator_list[0].lineno == workflow_line:
            pending += reversed(list(ast.iter_child_nodes(node)))
