from fldash.ui import demo

demo.show()
