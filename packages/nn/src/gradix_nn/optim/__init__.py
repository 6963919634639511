"""Optimisers, schedules and losses. This is Optax's API."""

from typing import TYPE_CHECKING

from gradix.extend import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from gradix_nn.optim import losses as losses
    from gradix_nn.optim import schedules as schedules
    from gradix_nn.optim import tree as tree
    from gradix_nn.optim import tree_utils as tree_utils
    from gradix_nn.optim._adam import ScaleByAdamState as ScaleByAdamState
    from gradix_nn.optim._adam import ScaleByAmsgradState as ScaleByAmsgradState
    from gradix_nn.optim._adam import ScaleByBeliefState as ScaleByBeliefState
    from gradix_nn.optim._adam import ScaleByLionState as ScaleByLionState
    from gradix_nn.optim._adam import scale_by_adam as scale_by_adam
    from gradix_nn.optim._adam import scale_by_adamax as scale_by_adamax
    from gradix_nn.optim._adam import scale_by_amsgrad as scale_by_amsgrad
    from gradix_nn.optim._adam import scale_by_belief as scale_by_belief
    from gradix_nn.optim._adam import scale_by_lion as scale_by_lion
    from gradix_nn.optim._adam import scale_by_radam as scale_by_radam
    from gradix_nn.optim._adam import scale_by_yogi as scale_by_yogi
    from gradix_nn.optim._base import EmptyState as EmptyState
    from gradix_nn.optim._base import GradientTransformation as GradientTransformation
    from gradix_nn.optim._base import GradientTransformationExtraArgs as GradientTransformationExtraArgs
    from gradix_nn.optim._base import MaskOrFn as MaskOrFn
    from gradix_nn.optim._base import OptState as OptState
    from gradix_nn.optim._base import Params as Params
    from gradix_nn.optim._base import ScalarOrSchedule as ScalarOrSchedule
    from gradix_nn.optim._base import Schedule as Schedule
    from gradix_nn.optim._base import TransformInitFn as TransformInitFn
    from gradix_nn.optim._base import TransformUpdateFn as TransformUpdateFn
    from gradix_nn.optim._base import Updates as Updates
    from gradix_nn.optim._base import apply_updates as apply_updates
    from gradix_nn.optim._base import chain as chain
    from gradix_nn.optim._base import identity as identity
    from gradix_nn.optim._base import incremental_update as incremental_update
    from gradix_nn.optim._base import init_empty_state as init_empty_state
    from gradix_nn.optim._base import named_chain as named_chain
    from gradix_nn.optim._base import periodic_update as periodic_update
    from gradix_nn.optim._base import safe_increment as safe_increment
    from gradix_nn.optim._base import set_to_zero as set_to_zero
    from gradix_nn.optim._base import stateless as stateless
    from gradix_nn.optim._base import stateless_with_tree_map as stateless_with_tree_map
    from gradix_nn.optim._base import with_extra_args_support as with_extra_args_support
    from gradix_nn.optim._clipping import ZeroNansState as ZeroNansState
    from gradix_nn.optim._clipping import adaptive_grad_clip as adaptive_grad_clip
    from gradix_nn.optim._clipping import clip as clip
    from gradix_nn.optim._clipping import clip_by_block_rms as clip_by_block_rms
    from gradix_nn.optim._clipping import clip_by_global_norm as clip_by_global_norm
    from gradix_nn.optim._clipping import keep_params_nonnegative as keep_params_nonnegative
    from gradix_nn.optim._clipping import zero_nans as zero_nans
    from gradix_nn.optim._ctc import ctc_loss as ctc_loss
    from gradix_nn.optim._ctc import ctc_loss_with_forward_probs as ctc_loss_with_forward_probs
    from gradix_nn.optim._inject import InjectStatefulHyperparamsState as InjectStatefulHyperparamsState
    from gradix_nn.optim._inject import StatefulSchedule as StatefulSchedule
    from gradix_nn.optim._inject import WrappedSchedule as WrappedSchedule
    from gradix_nn.optim._inject import WrappedScheduleState as WrappedScheduleState
    from gradix_nn.optim._inject import inject_hyperparams as inject_hyperparams
    from gradix_nn.optim._lbfgs import ScaleByLBFGSState as ScaleByLBFGSState
    from gradix_nn.optim._lbfgs import lbfgs as lbfgs
    from gradix_nn.optim._lbfgs import scale_by_lbfgs as scale_by_lbfgs
    from gradix_nn.optim._line_search import BacktrackingLinesearchInfo as BacktrackingLinesearchInfo
    from gradix_nn.optim._line_search import ScaleByBacktrackingLinesearchState as ScaleByBacktrackingLinesearchState
    from gradix_nn.optim._line_search import ScaleByZoomLinesearchState as ScaleByZoomLinesearchState
    from gradix_nn.optim._line_search import ZoomLinesearchInfo as ZoomLinesearchInfo
    from gradix_nn.optim._line_search import scale_by_backtracking_linesearch as scale_by_backtracking_linesearch
    from gradix_nn.optim._line_search import scale_by_zoom_linesearch as scale_by_zoom_linesearch
    from gradix_nn.optim._line_search import value_and_grad_from_state as value_and_grad_from_state
    from gradix_nn.optim._losses import cosine_distance as cosine_distance
    from gradix_nn.optim._losses import cosine_similarity as cosine_similarity
    from gradix_nn.optim._losses import generalized_kl_divergence as generalized_kl_divergence
    from gradix_nn.optim._losses import hinge_loss as hinge_loss
    from gradix_nn.optim._losses import huber_loss as huber_loss
    from gradix_nn.optim._losses import kl_divergence as kl_divergence
    from gradix_nn.optim._losses import kl_divergence_with_log_targets as kl_divergence_with_log_targets
    from gradix_nn.optim._losses import l2_loss as l2_loss
    from gradix_nn.optim._losses import log_cosh as log_cosh
    from gradix_nn.optim._losses import safe_softmax_cross_entropy as safe_softmax_cross_entropy
    from gradix_nn.optim._losses import sigmoid_binary_cross_entropy as sigmoid_binary_cross_entropy
    from gradix_nn.optim._losses import sigmoid_focal_loss as sigmoid_focal_loss
    from gradix_nn.optim._losses import smooth_labels as smooth_labels
    from gradix_nn.optim._losses import softmax_cross_entropy as softmax_cross_entropy
    from gradix_nn.optim._losses import (
        softmax_cross_entropy_with_integer_labels as softmax_cross_entropy_with_integer_labels,
    )
    from gradix_nn.optim._losses import squared_error as squared_error
    from gradix_nn.optim._masking import MaskedNode as MaskedNode
    from gradix_nn.optim._masking import MaskedState as MaskedState
    from gradix_nn.optim._masking import PartitionState as PartitionState
    from gradix_nn.optim._masking import freeze as freeze
    from gradix_nn.optim._masking import masked as masked
    from gradix_nn.optim._masking import partition as partition
    from gradix_nn.optim._masking import selective_transform as selective_transform
    from gradix_nn.optim._numerics import bias_correction as bias_correction
    from gradix_nn.optim._numerics import safe_norm as safe_norm
    from gradix_nn.optim._numerics import safe_root_mean_squares as safe_root_mean_squares
    from gradix_nn.optim._numerics import update_infinity_moment as update_infinity_moment
    from gradix_nn.optim._numerics import update_moment as update_moment
    from gradix_nn.optim._numerics import update_moment_per_elem_norm as update_moment_per_elem_norm
    from gradix_nn.optim._optimisers import adabelief as adabelief
    from gradix_nn.optim._optimisers import adadelta as adadelta
    from gradix_nn.optim._optimisers import adafactor as adafactor
    from gradix_nn.optim._optimisers import adagrad as adagrad
    from gradix_nn.optim._optimisers import adam as adam
    from gradix_nn.optim._optimisers import adamax as adamax
    from gradix_nn.optim._optimisers import adamaxw as adamaxw
    from gradix_nn.optim._optimisers import adamw as adamw
    from gradix_nn.optim._optimisers import amsgrad as amsgrad
    from gradix_nn.optim._optimisers import lamb as lamb
    from gradix_nn.optim._optimisers import lars as lars
    from gradix_nn.optim._optimisers import lion as lion
    from gradix_nn.optim._optimisers import nadam as nadam
    from gradix_nn.optim._optimisers import nadamw as nadamw
    from gradix_nn.optim._optimisers import noisy_sgd as noisy_sgd
    from gradix_nn.optim._optimisers import radam as radam
    from gradix_nn.optim._optimisers import rmsprop as rmsprop
    from gradix_nn.optim._optimisers import sgd as sgd
    from gradix_nn.optim._optimisers import sign_sgd as sign_sgd
    from gradix_nn.optim._optimisers import yogi as yogi
    from gradix_nn.optim._rms import FactoredState as FactoredState
    from gradix_nn.optim._rms import ScaleByAdaDeltaState as ScaleByAdaDeltaState
    from gradix_nn.optim._rms import ScaleByRmsState as ScaleByRmsState
    from gradix_nn.optim._rms import ScaleByRmsWithCountState as ScaleByRmsWithCountState
    from gradix_nn.optim._rms import ScaleByRssState as ScaleByRssState
    from gradix_nn.optim._rms import ScaleByRStdDevState as ScaleByRStdDevState
    from gradix_nn.optim._rms import ScaleByRStdDevWithCountState as ScaleByRStdDevWithCountState
    from gradix_nn.optim._rms import scale_by_adadelta as scale_by_adadelta
    from gradix_nn.optim._rms import scale_by_factored_rms as scale_by_factored_rms
    from gradix_nn.optim._rms import scale_by_rms as scale_by_rms
    from gradix_nn.optim._rms import scale_by_rss as scale_by_rss
    from gradix_nn.optim._rms import scale_by_stddev as scale_by_stddev
    from gradix_nn.optim._scaling import AddNoiseState as AddNoiseState
    from gradix_nn.optim._scaling import EmaState as EmaState
    from gradix_nn.optim._scaling import ScaleByScheduleState as ScaleByScheduleState
    from gradix_nn.optim._scaling import TraceState as TraceState
    from gradix_nn.optim._scaling import WeightDecaySchedule as WeightDecaySchedule
    from gradix_nn.optim._scaling import add_decayed_weights as add_decayed_weights
    from gradix_nn.optim._scaling import add_noise as add_noise
    from gradix_nn.optim._scaling import ema as ema
    from gradix_nn.optim._scaling import scale as scale
    from gradix_nn.optim._scaling import scale_by_learning_rate as scale_by_learning_rate
    from gradix_nn.optim._scaling import scale_by_param_block_norm as scale_by_param_block_norm
    from gradix_nn.optim._scaling import scale_by_param_block_rms as scale_by_param_block_rms
    from gradix_nn.optim._scaling import scale_by_schedule as scale_by_schedule
    from gradix_nn.optim._scaling import scale_by_sign as scale_by_sign
    from gradix_nn.optim._scaling import scale_by_trust_ratio as scale_by_trust_ratio
    from gradix_nn.optim._scaling import trace as trace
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
    from gradix_nn.optim._skipping import ApplyIfFiniteState as ApplyIfFiniteState
    from gradix_nn.optim._skipping import MultiSteps as MultiSteps
    from gradix_nn.optim._skipping import MultiStepsState as MultiStepsState
    from gradix_nn.optim._skipping import apply_if_finite as apply_if_finite
    from gradix_nn.optim._skipping import skip_large_updates as skip_large_updates
    from gradix_nn.optim._skipping import skip_not_finite as skip_not_finite
    from gradix_nn.optim._tree_math import global_norm as global_norm
    from gradix_nn.optim._tree_search import tree_map_params as tree_map_params

    # Older names.
    MultiTransformState = PartitionState
    convex_kl_divergence = generalized_kl_divergence
    multi_transform = partition
    safe_int32_increment = safe_increment
else:
    __getattr__ = _lazy_exports(__name__)
