"""`resume`: does a run that starts from a checkpoint go on as the unbroken one did?"""
