"""One module for each kind of file. It gives a `Grid` if the file does not say where its table is, else a `Table`."""
