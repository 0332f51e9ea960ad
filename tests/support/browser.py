"""Headless Chromium, which reaches nothing but loopback."""

import contextlib
import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from support.ports import held_port
from support.workers import wait_until

FLAGS = [
    "--headless",
    "--no-sandbox",  # It cannot start as root, or in most containers.
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, url, width=1280, height=900, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.get(url)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """The text of each match that is visible."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility()).map((each) => each.innerText)"""
        return self.run(script, selector)

    def wait_for(self, selector, text=""):
        wait_until(
            lambda: any(text in each for each in self.texts(selector)), f"{text!r} in {selector}"
        )

    def console(self):
        """The warnings and errors since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The URLs that pages have asked for since the last call."""
        entries = self.driver.get_log("performance")
        events = [json.loads(entry["message"])["message"] for entry in entries]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]


@contextlib.contextmanager
def chromium():
    program, driver_program = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver_program:
        pytest.skip("chromium and chromedriver are not both installed")
    # Given both paths, Selenium has no cause to run its downloader. This forbids it too.
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING", "performance": "INFO"})
    # A port that Selenium drew would be anyone's until the driver listened on it.
    service = webdriver.ChromeService(driver_program, held_port())
    with webdriver.Chrome(options, service) as driver:
        yield Browser(driver)
