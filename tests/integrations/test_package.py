import subprocess
import sys


def test_importing_needs_neither_framework_and_says_what_to_install():
    script = """
import sys
sys.modules["lightning"] = sys.modules["pytorch_lightning"] = sys.modules["transformers"] = None
import steadfit.integrations
steadfit.integrations.SharpnessCallback
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.strip().endswith("SharpnessCallback needs: pip install lightning")
