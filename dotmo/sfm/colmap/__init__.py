"""Every module here imports pycolmap, so it runs only through `process.call_worker`."""
