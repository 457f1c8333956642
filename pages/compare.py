from fldash.ui import compare

compare.show()
