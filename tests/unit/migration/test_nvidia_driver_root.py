"""What `migrate` says when NVIDIA's plugin got its libraries from the container runtime."""

from tests.support.migration import daemon_set
from tests.unit.migration.test_plugins import Converted

SETTING = "kinds.nvidiaGpu.driverRoot"


def test_a_plugin_with_a_runtime_class_gets_a_warning_that_names_the_setting():
    warnings = Converted(daemon_set("nvidia", runtimeClassName="nvidia")).said("warning")
    assert 'the runtime class "nvidia"' in warnings
    assert SETTING in warnings


def test_a_plugin_under_the_default_runtime_gets_a_note():
    assert SETTING in Converted(daemon_set("nvidia")).said("note")


def test_a_plugin_that_names_its_driver_root_gets_neither():
    env = {"NVIDIA_DRIVER_ROOT": "/run/nvidia/driver"}
    result = Converted(daemon_set("nvidia", env=env, runtimeClassName="nvidia"))
    assert SETTING not in result.said("warning") + result.said("note")
