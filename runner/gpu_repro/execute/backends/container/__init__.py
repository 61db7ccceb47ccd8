"""The container back end, and the images that it runs. Only these modules import `docker`."""
