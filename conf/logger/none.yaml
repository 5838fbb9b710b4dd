# No logger. The history and the chart are still written.
