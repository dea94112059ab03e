"""The project's one app. It exists before the settings are read, so that any module may declare tasks."""

from lanework.app import App

app = App()
