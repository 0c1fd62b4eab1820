"""A smoke test in Firefox. It needs no driver: a script at the end of the page uses it, and prints what it sees."""

import json
import os
import signal
import subprocess
import threading

import minigraph as mg
from minigraph.viz.page.html_file import in_frame
from tests.viz.browsing import program
from tests.viz.graphs import mlp, unrolled

PREFERENCES = {"browser.dom.window.dump.enabled": True, "network.dns.disabled": True, "network.proxy.type": 0}
REPORT = """<script>
const report = (name, seen) => dump(`\\nSEEN ${JSON.stringify([name, seen])}\\n`);
const pause = () => new Promise((done) => setTimeout(done, 50));
addEventListener("error", (event) => report("error", event.message));
</script>"""
ON_A_PHONE = """<script>onload = async () => {
  await pause();
  if (location.hash === "#step=13") return $("next").click(), location.reload();
  const box = document.querySelector(".box.active").getBoundingClientRect(), room = $("canvas").getBoundingClientRect();
  $("descend").click();
  report("phone", {
    falls: $("losses").textContent.includes("falls"),
    isTypeset: document.querySelector("#step mfrac").getBoundingClientRect().height > 25,
    step: $("position").value,
    inSight: box.left >= room.left && box.right <= room.right && box.top >= room.top && box.bottom <= room.bottom,
    fits: $("position").clientWidth >= 120 && document.documentElement.scrollWidth <= innerWidth,
    saved: new DOMParser().parseFromString(svgText(), "image/svg+xml").querySelectorAll("text[fill]").length > 20,
  });
};</script>"""
IN_A_NOTEBOOK = """<script>onload = async () => {
  $("theme").click();
  while ($("canvas").getAttribute("aria-busy") === "true") await pause();
  report("notebook", document.querySelectorAll(".box").length);
};</script>"""


def reports(folder, page, count):
    (folder / "user.js").write_text("".join(f'user_pref("{x}", {json.dumps(y)});\n' for x, y in PREFERENCES.items()))
    command = [program("firefox", "firefox-esr"), "--headless", "--no-remote", "--profile", folder, page.as_uri()]
    environment = os.environ | {"HOME": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, start_new_session=True) as firefox:
        watchdog = threading.Timer(120, os.killpg, [firefox.pid, signal.SIGKILL])
        watchdog.start()
        try:
            seen = (json.loads(line[5:]) for line in firefox.stdout if line.startswith(b"SEEN "))
            return dict(report for _, report in zip(range(count), seen))
        finally:
            watchdog.cancel()
            os.killpg(firefox.pid, signal.SIGKILL)


def test_a_phone_and_a_notebook(tmp_path, exported):
    walk, host = tmp_path / "walk.html", tmp_path / "host.html"
    mg.explain(*mlp()).save(walk)
    walk.write_bytes(walk.read_bytes().replace(b"<body>", f"<body>{REPORT}{ON_A_PHONE}".encode()))
    large = exported(unrolled(10, "cell"), ".html", depth=1).replace("<body>", f"<body>{REPORT}{IN_A_NOTEBOOK}")
    phone = '<iframe src="walk.html#step=13" width="360" height="640"></iframe>'
    host.write_text(f'<!DOCTYPE html><meta charset="utf-8">{phone}{in_frame(large, 420)}', encoding="utf-8")
    phone = {"step": "14", "inSight": True, "fits": True, "saved": True, "falls": True, "isTypeset": True}
    assert reports(tmp_path, host, 2) == {"phone": phone, "notebook": 102}
