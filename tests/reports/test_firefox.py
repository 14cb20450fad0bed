"""Firefox restores a form's controls in its own way, so the page's state is tested there too."""

import shutil

import pytest

_VIEW = """return ["a", "sort", "search"].map((id) => document.getElementById(id).value)
    .concat(["count", "items"].map((id) => document.getElementById(id).textContent))"""


def test_back_and_a_reload_restore_the_view(built_store, tmp_path):
    driver = pytest.importorskip(
        "marionette_driver.marionette", reason="needs `pip install marionette_driver`"
    )
    path = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs firefox on PATH")
    options = {"headless": True, "workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log")}
    firefox = driver.Marionette(bin=path, port=0, prefs={"network.dns.disabled": True}, **options)
    try:
        firefox.start_session()
        firefox.navigate((built_store / "sutskever2014-laptop" / "report.html").as_uri())
        for option in "#a [value=ensemble]", "#sort [value=longest]":
            firefox.find_element("css selector", option).click()
        firefox.find_element("id", "search").send_keys("le")
        firefox.find_element("id", "next").click()
        chosen = firefox.execute_script(_VIEW)
        assert chosen[:3] == ["ensemble", "longest", "le"]
        assert chosen[3].startswith("11 to 20") and "Ensemble of 5" in chosen[4]

        firefox.find_element("link text", "All results").click()
        assert firefox.title == "seqrepro results"
        for action in firefox.go_back, firefox.refresh:
            action()
            assert firefox.execute_script(_VIEW) == chosen
    finally:
        firefox.cleanup()
