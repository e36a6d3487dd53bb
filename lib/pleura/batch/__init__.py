"""Work on a cohort: tasks that run here or on Dask, batch prediction, and evaluation."""
