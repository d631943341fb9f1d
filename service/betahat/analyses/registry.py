"""Every analysis, one to a line. The routes, the commands and the functions of `betahat` are made from this list."""

from typing import Any

from betahat.analyses import rows as _rows
from betahat.analyses.analysis import Analysis
from betahat.analyses.diagnostics import diagnose as _diagnose
from betahat.analyses.effects import calibrate as _calibrate
from betahat.analyses.effects import groups as _groups
from betahat.analyses.effects import means as _means
from betahat.analyses.effects import slopes as _slopes
from betahat.analyses.inference import anova as _anova
from betahat.analyses.inference import collinearity as _collinearity
from betahat.analyses.inference import extra_ss as _extra_ss
from betahat.analyses.inference import fit as _fit
from betahat.analyses.inference import hypothesis as _hypothesis
from betahat.analyses.inference import partial_r2 as _partial_r2
from betahat.analyses.inference import standardized as _standardized
from betahat.analyses.inference import summarize as _summarize
from betahat.analyses.plots import drivers as _drivers
from betahat.analyses.plots import effects as _effects
from betahat.analyses.plots import estimates as _estimates
from betahat.analyses.plots import fit as _fit_plot
from betahat.analyses.plots import influence as _influence
from betahat.analyses.plots import remedies as _remedies
from betahat.analyses.plots import residuals as _residuals
from betahat.analyses.plots.cloud import AnyFitPlotRequest, PlotRequest
from betahat.analyses.prediction import evaluate as _evaluate
from betahat.analyses.prediction import predict as _predict
from betahat.analyses.remedies import box_cox as _box_cox
from betahat.analyses.remedies import lasso as _lasso
from betahat.analyses.remedies import nonlinear as _nonlinear
from betahat.analyses.remedies import ridge as _ridge
from betahat.analyses.remedies import robust as _robust
from betahat.analyses.report import page as _report
from betahat.analyses.selection import compare as _compare
from betahat.analyses.selection import importance as _importance
from betahat.analyses.selection import select as _select

fit = Analysis("fit", "Fit and tests", _fit.FitRequest, _fit.fit)
extra_ss = Analysis("extra-ss", "Fit and tests", _extra_ss.ExtraSsRequest, _extra_ss.extra_ss)
hypothesis = Analysis("hypothesis", "Fit and tests", _hypothesis.HypothesisRequest, _hypothesis.hypothesis)
anova = Analysis("anova", "Fit and tests", _anova.AnovaRequest, _anova.anova)
partial_r2 = Analysis("partial-r2", "Fit and tests", _partial_r2.PartialR2Request, _partial_r2.partial_r2)
standardized = Analysis("standardized", "Fit and tests", _standardized.StandardizedRequest, _standardized.standardized)
collinearity = Analysis("collinearity", "Fit and tests", _collinearity.CollinearityRequest, _collinearity.collinearity)

diagnostics = Analysis("diagnostics", "Diagnostics", _diagnose.DiagnosticsRequest, _diagnose.diagnostics)

predict = Analysis("predict", "Prediction", _predict.PredictRequest, _predict.predict)
evaluate = Analysis("evaluate", "Prediction", _evaluate.EvaluateRequest, _evaluate.evaluate)

ridge = Analysis("ridge", "Remedies", _ridge.RidgeRequest, _ridge.ridge)
lasso = Analysis("lasso", "Remedies", _lasso.LassoRequest, _lasso.lasso)
robust_fit = Analysis("robust-fit", "Remedies", _robust.RobustFitRequest, _robust.robust_fit)
box_cox = Analysis("box-cox", "Remedies", _box_cox.BoxCoxRequest, _box_cox.box_cox)
nonlinear = Analysis("nonlinear", "Remedies", _nonlinear.NonlinearRequest, _nonlinear.nonlinear)

compare = Analysis("compare", "Selection", _compare.CompareRequest, _compare.compare)
select = Analysis("select", "Selection", _select.SelectRequest, _select.select)
importance = Analysis("importance", "Selection", _importance.ImportanceRequest, _importance.importance)

means = Analysis("means", "Selection", _means.MeansRequest, _means.means)
slopes = Analysis("slopes", "Effects", _slopes.SlopesRequest, _slopes.slopes)
calibrate = Analysis("calibrate", "Effects", _calibrate.CalibrateRequest, _calibrate.calibrate)
fit_groups = Analysis("fit-groups", "Selection", _groups.FitGroupsRequest, _groups.fit_groups)

rows = Analysis("rows", "Data", _rows.RowsRequest, _rows.rows)
summarize = _summarize.Summarize("summarize", "Large data", _summarize.SummarizeRequest, _summarize.summarize)

report = Analysis("report", "Report", _report.ReportRequest, _report.report)


class plots:  # noqa: N801
    """The plots, such as `betahat.plots.qq`."""

    fit = Analysis("plots/fit", "Plots", _fit_plot.FitPlotRequest, _fit_plot.fitted_curve)
    residuals = Analysis("plots/residuals", "Plots", _residuals.ResidualsPlotRequest, _residuals.residuals)
    qq = Analysis("plots/qq", "Plots", _residuals.QqPlotRequest, _residuals.qq)
    scale_location = Analysis("plots/scale-location", "Plots", AnyFitPlotRequest, _residuals.scale_location)
    observed_fitted = Analysis("plots/observed-fitted", "Plots", AnyFitPlotRequest, _residuals.observed_fitted)
    leverage = Analysis("plots/leverage", "Plots", PlotRequest, _influence.leverage)
    cooks = Analysis("plots/cooks", "Plots", PlotRequest, _influence.cooks)
    dffits = Analysis("plots/dffits", "Plots", PlotRequest, _influence.dffits)
    added_variable = Analysis(
        "plots/added-variable", "Plots", _influence.AddedVariablePlotRequest, _influence.added_variable
    )
    coefficients = Analysis("plots/coefficients", "Plots", _estimates.CoefficientsPlotRequest, _estimates.coefficients)
    correlation = Analysis("plots/correlation", "Plots", _estimates.CorrelationPlotRequest, _estimates.correlation)
    ridge_trace = Analysis("plots/ridge-trace", "Remedies", _ridge.RidgeTraceRequest, _remedies.ridge_trace)
    lasso_path = Analysis("plots/lasso-path", "Remedies", _lasso.LassoPathRequest, _remedies.lasso_path)
    box_cox = Analysis("plots/box-cox", "Remedies", _box_cox.BoxCoxRequest, _remedies.box_cox_profile)
    importance = Analysis("plots/importance", "Selection", _importance.ImportanceRequest, _drivers.importance_bars)
    means = Analysis("plots/means", "Selection", _effects.MeansPlotRequest, _effects.means_plot)
    slopes = Analysis("plots/slopes", "Effects", _slopes.SlopesRequest, _effects.slopes_plot)


ANALYSES: dict[str, Analysis[..., Any]] = {
    each.name: each for each in [*globals().values(), *vars(plots).values()] if isinstance(each, Analysis)
}
