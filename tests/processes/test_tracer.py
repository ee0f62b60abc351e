import os

from recoil.kernel.protocol.wire import Wire
from recoil.kernel.supervise.tracer import Tracer


def errors_after(act):
    """What a tracer reports when the kernel's end of a checkpoint's link does `act`."""
    errors = []
    tracer, (kernels_end, link) = Tracer(errors.append), Wire.pair()
    tracer.take_checkpoint(os.getpid(), link)
    act(kernels_end)
    tracer.advance({link.fd})
    assert tracer.awaited() == ([], None)
    kernels_end.close()
    return errors


def test_an_error_that_ends_a_checkpoint_is_reported_but_a_closed_link_is_not():
    (traceback,) = errors_after(lambda end: end.send({"pid": 0}))
    assert "KeyError" in traceback
    assert errors_after(Wire.close) == []
