from fldash.ui import arena

arena.show()
