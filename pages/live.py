from fldash.ui import live

live.show()
