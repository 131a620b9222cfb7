"""The built-in tools, one in each file."""

from orchestrator.agents.tools.bash import bash
from orchestrator.agents.tools.edit import edit
from orchestrator.agents.tools.find import find
from orchestrator.agents.tools.grep import grep
from orchestrator.agents.tools.read import read
from orchestrator.agents.tools.tool import Tool
from orchestrator.agents.tools.write import write

TOOLS = {
    tool.name: tool
    for tool in (
        Tool(read, "reads"),
        Tool(write, "writes"),
        Tool(edit, "writes"),
        Tool(bash, "runs"),
        Tool(grep, "reads"),
        Tool(find, "reads"),
    )
}
