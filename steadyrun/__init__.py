"""The application: command line, settings, operator, store, alerts, reports and demo."""
