# The service that an R team would write: plumber over lm and the usual packages.
# A file is the raw body, with the other fields as JSON in the query. Each answer has a `check` to compare by.
library(plumber)
library(splines)

last <- function(values) unname(values[length(values)])
least_squares <- function(frame, fields, formula = fields$formula) {
  frame$.weight <- if (!is.null(fields$weights)) frame[[fields$weights]]
  if (is.null(fields$weights)) lm(as.formula(formula), frame) else lm(as.formula(formula), frame, weights = .weight)
}
predictors <- function(frame, fields) as.matrix(frame[all.vars(as.formula(fields$formula))[-1]])

analyses <- list(
  fit = function(frame, fields) {
    if (identical(fields$covariance, "CR2")) {
      frame$.cluster <- frame[[fields$cluster]]
      table <- coef(summary(estimatr::lm_robust(as.formula(fields$formula), frame, clusters = .cluster)))
      return(list(coefficients = table, check = last(table[, 2])))
    }
    if (!is.null(fields$variance)) {
      spread <- nlme::varExp(form = reformulate(fields$variance))
      table <- coef(summary(nlme::gls(as.formula(fields$formula), frame, weights = spread)))
      return(list(coefficients = table, check = last(table[, 2])))
    }
    model <- least_squares(frame, fields)
    overview <- summary(model)
    table <- switch(c(fields$covariance, "classical")[1],
      classical = coef(overview),
      HC3 = lmtest::coeftest(model, sandwich::vcovHC(model))[, ],
      CR1 = lmtest::coeftest(model, sandwich::vcovCL(model, cluster = frame[[fields$cluster]], type = "HC1"))[, ],
      CR3 = lmtest::coeftest(model, sandwich::vcovCL(model, cluster = frame[[fields$cluster]], type = "HC3"))[, ],
      HAC = lmtest::coeftest(model, sandwich::NeweyWest(model, fields$lags, prewhite = FALSE, adjust = TRUE))[, ]
    )
    intervals <- table[, 1] + outer(table[, 2], qt(c(0.025, 0.975), model$df.residual))
    figures <- c(overview$r.squared, overview$adj.r.squared, overview$fstatistic[1], AIC(model), BIC(model))
    list(coefficients = cbind(table, intervals), fit = figures, check = last(table[, 2]))
  },
  `qq-as-svg` = function(frame, fields) {
    svg(file <- tempfile())
    plot(least_squares(frame, fields), which = 2)
    dev.off()
    on.exit(unlink(file))
    list(svg = readChar(file, file.size(file), useBytes = TRUE))
  },
  `extra-ss` = function(frame, fields) {
    reduced <- least_squares(frame, fields, paste(c(fields$formula, fields$test), collapse = " - "))
    table <- anova(reduced, least_squares(frame, fields))
    list(table = as.matrix(table), check = table$F[2])
  },
  hypothesis = function(frame, fields) {
    table <- car::linearHypothesis(least_squares(frame, fields), fields$constraints)
    list(table = as.matrix(table), check = table$F[2])
  },
  anova = function(frame, fields) {
    table <- head(car::Anova(least_squares(frame, fields)), -1)
    list(terms = as.matrix(table), check = last(table[[1]]))
  },
  `partial-r2` = function(frame, fields) {
    model <- least_squares(frame, fields)
    t <- coef(summary(model))[, 3]
    list(terms = t^2 / (t^2 + model$df.residual), check = last(t^2 / (t^2 + model$df.residual)))
  },
  standardized = function(frame, fields) analyses$fit(as.data.frame(scale(frame)), fields),
  collinearity = function(frame, fields) {
    model <- least_squares(frame, fields)
    inflation <- car::vif(model)
    list(vif = inflation, kappa = kappa(model, exact = TRUE), check = last(inflation))
  },
  diagnostics = function(frame, fields) {
    model <- least_squares(frame, fields)
    measures <- influence.measures(model)$infmat
    shown <- if (is.null(fields$observations)) head(order(-measures[, "cook.d"]), 100) else TRUE
    tests <- list(lmtest::bptest(model), lmtest::resettest(model), lmtest::bgtest(model), lmtest::dwtest(model))
    list(
      observations = t(cbind(fitted(model), resid(model), rstudent(model), measures)[shown, ]),
      tests = sapply(tests, function(test) test$p.value),
      check = sum((resid(model) / (1 - measures[, "hat"]))^2)
    )
  },
  predict = function(frame, fields) {
    model <- least_squares(frame, fields)
    new <- as.data.frame(fields$new_data)
    cases <- predict(model, new, interval = "prediction")
    list(means = predict(model, new, interval = "confidence"), cases = cases, check = last(cases[, 3]))
  },
  compare = function(frame, fields) {
    models <- lapply(fields$formulas, function(formula) least_squares(frame, fields, formula))
    figures <- sapply(models, function(m) c(summary(m)$r.squared, AIC(m), BIC(m), sum((resid(m) / (1 - hatvalues(m)))^2)))
    list(models = figures, check = anova(models[[1]], models[[2]])$F[2])
  },
  select = function(frame, fields) {
    x <- predictors(frame, fields)
    best <- summary(leaps::regsubsets(x, frame$y, nvmax = ncol(x), really.big = TRUE))
    list(which = best$which, bic = best$bic, check = best$adjr2[which.min(best$bic)])
  },
  ridge = function(frame, fields) {
    model <- MASS::lm.ridge(as.formula(fields$formula), frame, lambda = nrow(frame) * 10^seq(-6, 2, length.out = 50))
    list(path = coef(model), check = coef(model)[which.min(model$GCV), 2])
  },
  lasso = function(frame, fields) {
    estimates <- as.vector(coef(glmnet::cv.glmnet(predictors(frame, fields), frame$y), s = "lambda.min"))
    list(coefficients = estimates, check = estimates[2])
  },
  `robust-fit` = function(frame, fields) {
    table <- coef(summary(MASS::rlm(as.formula(fields$formula), frame, acc = 1e-8, maxit = 100)))
    list(coefficients = table, check = table[2, 1])
  },
  `box-cox` = function(frame, fields) {
    model <- lm(as.formula(fields$formula), frame, y = TRUE)
    profile <- MASS::boxcox(model, plotit = FALSE)
    peak <- optimize(splinefun(profile$x, profile$y), c(-2, 2), maximum = TRUE)
    list(profile = profile, check = peak$maximum)
  },
  nonlinear = function(frame, fields) {
    table <- coef(summary(nls(as.formula(fields$formula), frame, fields$start)))
    list(coefficients = table, check = last(table[, 1]))
  }
)

answer <- function(req, kind, name, fields = NULL) {
  if (kind == "json") {
    fields <- jsonlite::fromJSON(rawToChar(req$bodyRaw))
    frame <- as.data.frame(fields$data)
  } else {
    fields <- jsonlite::fromJSON(fields)
    frame <- data.table::fread(text = rawToChar(req$bodyRaw), data.table = FALSE)
    if (kind == "european") frame$y <- as.numeric(chartr(",", ".", gsub(".", "", frame$y, fixed = TRUE)))
    if (is.character(frame$y)) frame$y <- as.numeric(gsub("[$,]", "", frame$y, perl = TRUE))
  }
  analyses[[name]](frame, fields)
}

pr() |>
  pr_post("/<kind>/<name>", answer, parsers = "octet", serializer = serializer_unboxed_json(digits = NA)) |>
  pr_run(host = "127.0.0.1", port = as.integer(commandArgs(TRUE)[1]), docs = FALSE)
