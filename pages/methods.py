from fldash.ui import methods

methods.show()
