"""Pure models of where frameworks put results. No framework is imported here.

A step writes its code and the model's predictions side by side; a worker then runs that code.
"""
