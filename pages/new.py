from fldash.ui import setup

setup.show()
