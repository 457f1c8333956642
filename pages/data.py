from fldash.ui import data

data.show()
