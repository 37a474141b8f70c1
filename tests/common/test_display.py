import json
import os
import subprocess
import sys

import pytest
import yaml


@pytest.mark.parametrize("encoding", ["utf-8", "cp1254", "ascii"])
@pytest.mark.parametrize(("flags", "parse"), [(["--json"], json.loads), ([], yaml.safe_load)])
def test_json_and_yaml_read_back_whatever_the_locales_encoding(encoding, flags, parse):
    name = "üğ 🦜.txt"
    command = [sys.executable, "-m", "papagan", "train", "tiny", "--text", name, "--show", *flags]
    printed = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True, check=True)
    assert name in json.dumps(parse(printed.stdout), ensure_ascii=False)
    assert ("üğ".encode() in printed.stdout) == (encoding == "utf-8")
