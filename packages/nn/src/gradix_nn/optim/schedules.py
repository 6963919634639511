"""Schedules, and hyperparameters that follow them."""

from gradix.extend import export_boundaries as _export_boundaries
from gradix_nn.optim._base import Schedule as Schedule
from gradix_nn.optim._inject import InjectStatefulHyperparamsState as InjectStatefulHyperparamsState
from gradix_nn.optim._inject import StatefulSchedule as StatefulSchedule
from gradix_nn.optim._inject import WrappedSchedule as WrappedSchedule
from gradix_nn.optim._inject import WrappedScheduleState as WrappedScheduleState
from gradix_nn.optim._inject import inject_hyperparams as inject_hyperparams
from gradix_nn.optim._schedules import constant_schedule as constant_schedule
from gradix_nn.optim._schedules import cosine_decay_schedule as cosine_decay_schedule
from gradix_nn.optim._schedules import cosine_onecycle_schedule as cosine_onecycle_schedule
from gradix_nn.optim._schedules import exponential_decay as exponential_decay
from gradix_nn.optim._schedules import join_schedules as join_schedules
from gradix_nn.optim._schedules import linear_onecycle_schedule as linear_onecycle_schedule
from gradix_nn.optim._schedules import linear_schedule as linear_schedule
from gradix_nn.optim._schedules import piecewise_constant_schedule as piecewise_constant_schedule
from gradix_nn.optim._schedules import piecewise_interpolate_schedule as piecewise_interpolate_schedule
from gradix_nn.optim._schedules import polynomial_schedule as polynomial_schedule
from gradix_nn.optim._schedules import sgdr_schedule as sgdr_schedule
from gradix_nn.optim._schedules import warmup_constant_schedule as warmup_constant_schedule
from gradix_nn.optim._schedules import warmup_cosine_decay_schedule as warmup_cosine_decay_schedule
from gradix_nn.optim._schedules import warmup_exponential_decay_schedule as warmup_exponential_decay_schedule

_export_boundaries(__name__)
