"""The progress bar."""

from threading import RLock

from tqdm.auto import tqdm


class ProgressBar(tqdm):
    """A tqdm bar without process-wide effects.

    Even a disabled default bar starts a monitor thread, and creates a multiprocessing lock, after
    which ``multiprocessing.set_start_method`` raises.
    """

    monitor_interval = 0


ProgressBar.set_lock(RLock())
