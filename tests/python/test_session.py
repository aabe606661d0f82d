"""`Session` with NumPy: training, checkpoints, evaluation, the experiment's keys, and errors."""

import numpy as np

import hearsay
from hearsay import Tensor


def test_allreduce_averages_the_gradients(launch):
    def program(rank):
        w, g = np.full(3, rank, np.float32), np.zeros(3, np.float32)
        with hearsay.Session(None, "algorithm.name=allreduce") as session:
            session.add_tensor(Tensor.from_numpy("w", w, g))
            session.start()
            for _ in range(4):
                g[:] = rank + 1
                session.after_backward()
                w -= g
                assert not session.after_update(1)
            assert not session.finish()
        return session.rank, session.size, session.steps_done, w.tolist()

    assert launch(program, 2) == [(rank, 2, 4, [-6.0] * 3) for rank in range(2)]
