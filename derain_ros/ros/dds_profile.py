"""Process-wide settings for large frames. Call `configure_process` before `rclpy.init`."""

import os
import shutil
from pathlib import Path
from types import ModuleType

from derain_ros.utils.allocator import reuse_large_blocks
from derain_ros.utils.errors import DerainError, summarize_exception

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")  # Fast DDS 2 and 3
MIN_FREE_SHARED_MEMORY = 1 << 30  # bytes in /dev/shm, for the large segment; Docker's default is 64 MiB
_PROFILES_IN_WORKING_DIRECTORY = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")


def import_rclpy() -> ModuleType:
    try:
        import rclpy.executors
        import rclpy.signals
    except ImportError as error:
        raise DerainError(
            f"ROS 2 is missing ({summarize_exception(error)}); "
            "source its setup.bash, or run `make demo` in a checkout"
        ) from error
    return rclpy


def find_config_file(name: str) -> Path:
    """Return a file of config/: in the checkout, or under the prefix that pip or colcon installed to."""
    parents = Path(__file__).resolve().parents
    for directory in (parents[2], *(prefix / "share" / "derain_ros" for prefix in parents)):
        if (directory / "config" / name).is_file():
            return directory / "config" / name
    raise DerainError(f"config/{name} is missing from this installation; reinstall derain_ros")


def get_profile_environment() -> dict[str, str]:
    """Return the variables that apply config/fastdds.xml; none if the user has configured Fast DDS."""
    is_configured = any(map(os.environ.get, (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")))
    if is_configured or any(map(os.path.exists, _PROFILES_IN_WORKING_DIRECTORY)):
        return {}
    return dict.fromkeys(PROFILE_VARIABLES, str(find_config_file("fastdds.xml")))


def configure_process() -> None:
    """Apply the Fast DDS profile, and make malloc reuse frame-sized blocks."""
    os.environ.update(get_profile_environment())
    reuse_large_blocks()


def enlarge_segment() -> None:
    """Replace config/fastdds.xml with its larger variant, in a process that publishes for several cameras."""
    if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free >= MIN_FREE_SHARED_MEMORY:
        for name in PROFILE_VARIABLES:
            if os.path.realpath(os.environ.get(name, "")) == os.path.realpath(
                find_config_file("fastdds.xml")
            ):
                os.environ[name] = str(find_config_file("fastdds_large.xml"))


def get_transport_advice(rmw_implementation: str) -> str:
    """Return how to stop losing large frames with the middleware that this process has loaded."""
    if "fastrtps" in rmw_implementation:
        is_version_3 = "/libfastdds." in Path("/proc/self/maps").read_text()
        return (
            "stock DDS settings lose large frames, above all best-effort ones; start the camera driver with "
            f"{PROFILE_VARIABLES[is_version_3]}={find_config_file('fastdds.xml')}"
        )
    if "cyclonedds" in rmw_implementation:
        return (
            "large frames overflow Cyclone DDS's socket buffer; raise net.core.rmem_max, and set "
            "Internal/SocketReceiveBufferSize to at least 10MB in CYCLONEDDS_URI"
        )
    if "zenoh" in rmw_implementation:
        return "check that rmw_zenohd is running, and make the camera's topic reliable or compressed"
    return f"make the camera's topic reliable or compressed, or enlarge the buffers of {rmw_implementation}"
