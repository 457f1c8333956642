from fldash.ui import audit

audit.show()
