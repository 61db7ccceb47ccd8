"""`--against REF`: did this change move the numbers?"""
