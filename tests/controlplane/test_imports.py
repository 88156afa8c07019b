import subprocess
import sys
from pathlib import Path

# Each costs a tenth of a second or more, and megabytes.
HEAVY = (
    "kubernetes",
    "google.api_core",
    "google.pubsub_v1",
    "google.cloud.monitoring_v3",
    "cryptography",
    "rich",
)


def test_the_manager_and_the_data_plane_load_no_library_that_they_may_never_use():
    script = f"""if True:
        import sys
        from controlplane import cli
        sys.argv = ["pilothouse", "version"]
        cli.main()
        for name in ("runcontrollers", "runbroker"):
            cli.load_command(name).create_parser("pilothouse", name)
        print([each for each in {HEAVY} if each in sys.modules])"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1:] == ["[]"], done.stderr
