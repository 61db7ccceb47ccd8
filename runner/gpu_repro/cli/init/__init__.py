"""`gpu-repro init`: write a spec and a workflow for the project in this folder."""
