"""Everything that the command line can do, for a program."""

from orchestrator.client.running import Running
from orchestrator.client.setting_up import SettingUp


class Client(Running, SettingUp):
    """Starts, resumes, inspects and reviews the runs of the repository around `path`.

    Methods that drive or stop a run are async. Those that only read are not.
    """
