"""The training service: jobs, the scheduler plugin that knows them, and starting its hosts."""
