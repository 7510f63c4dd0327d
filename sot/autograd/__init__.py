"""Derivatives of unchanged NumPy code; see docs/gradients.md."""

from sot.autograd import handlers as _handlers  # noqa: F401 - it teaches the executor the functions below.
from sot.autograd.api import custom_vjp, forward_grad, grad, jvp, value_and_grad, vjp
from sot.autograd.calling import register_hook, stop_gradient
from sot.autograd.errors import GradientError
from sot.autograd.matrices import Hessian, Jacobian

__all__ = [
    "GradientError",
    "Hessian",
    "Jacobian",
    "custom_vjp",
    "forward_grad",
    "grad",
    "jvp",
    "register_hook",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
