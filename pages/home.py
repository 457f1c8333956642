from fldash.ui import home

home.show()
