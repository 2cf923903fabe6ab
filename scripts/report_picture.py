"""Makes the README's picture from an inventory's report: python -m scripts.report_picture INVENTORY [PICTURE]"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.browser import chromium

WIDTH = 1240
# The top of the page, and of each node only what was measured under load.
EXCERPT = """
.node:not(:has(.comparison, .soak)), .inside > :not(.comparison, .soak), .inside .fold, footer { display: none; }
body { padding-bottom: 10px; }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inventory")
    parser.add_argument("picture", nargs="?", type=Path, default=Path(__file__).parents[1] / "docs/how-to/report.png")
    parser.add_argument("--whole", action="store_true", help="the whole page, not an excerpt")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.html")
        command = [Path(sys.executable).with_name("vllm-fleet"), "report", "-i", arguments.inventory, "-o", report]
        if status := subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(status)
        with chromium.started() as browser:
            page = browser.new_page(viewport={"width": WIDTH, "height": 300})
            page.goto(report.as_uri())
            page.evaluate("document.querySelectorAll('.node').forEach(node => node.open = true)")
            if not arguments.whole:
                page.add_style_tag(content=EXCERPT)
            page.screenshot(path=arguments.picture, full_page=True)
    print(f"Wrote {arguments.picture}: {arguments.picture.stat().st_size // 1000} kB.")


if __name__ == "__main__":
    main()
