import subprocess
import sys

from tests.support.fixtures import REPOSITORY


def test_the_generated_code_is_current(tmp_path):
    protos = sorted((REPOSITORY / "protos").rglob("*.proto"))
    assert protos
    for proto in protos:
        outputs = [f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto.parent}", *outputs]
        subprocess.run([*protoc, proto], check=True)

    for generated in tmp_path.iterdir():
        [committed] = (REPOSITORY / "dra_driver").rglob(generated.name)
        assert committed.read_text() == generated.read_text(), "run `make protos`"
