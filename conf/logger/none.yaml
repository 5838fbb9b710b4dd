# No logger. The history and the chart are written all the same.
