# Simulates data and freezes R's answers on it, so that the tests need no R.
# Run from this folder: Rscript freeze.R
suppressMessages({
  library(sandwich); library(clubSandwich); library(rms); library(pROC); library(metafor)
  library(survey); library(riskRegression); library(survival); library(prodlim)
})
set.seed(20270104)

n <- 600
cluster <- sample(14, n, replace = TRUE, prob = (1:14)^1.5)
score <- rnorm(n, -0.6, 1.1)
y <- rbinom(n, 1, plogis(-0.3 + 0.8 * score + rnorm(14, 0, 0.4)[cluster]))
end <- ceiling(4 * ifelse(y == 1, runif(n, 0, 6), rexp(n, 1 / 15))) / 4
lost_at <- ceiling(4 * rexp(n, 1 / 10)) / 4
rare <- round(plogis(score - 3.7), 6)
d <- data.frame(
  cluster, y,
  p = round(plogis(score), 5),
  q = round(plogis(0.7 * score + rnorm(n, 0, 0.5)), 5),
  tied = pmin(pmax(round(plogis(score), 1), 0.05), 0.95),
  rare, y_rare = rbinom(n, 1, rare),
  w = round(rlnorm(n, 0, 0.6), 3),
  time = pmin(end, lost_at),
  state = ifelse(lost_at < end, 0, ifelse(y == 1, 1, 2))
)
write.csv(d, "simulated.csv", row.names = FALSE)
d$L <- qlogis(d$p)

exact <- glm.control(epsilon = 1e-14, maxit = 100)
fits <- list(
  glm(y ~ 1, binomial, d, offset = L, control = exact),
  glm(y ~ L, binomial, d, control = exact)
)
each_fit <- function(f) unname(unlist(lapply(fits, f)))
cr3 <- function(fit) coef_test(fit, vcov = "CR3", cluster = d$cluster, test = "Satterthwaite")
mean_fit <- lm(I((y - p)^2) ~ 1, d)
out <- list(coefficients = list(
  estimate = each_fit(coef),
  model = each_fit(function(fit) sqrt(diag(vcov(fit)))),
  sandwich = each_fit(function(fit) sqrt(diag(vcovCL(fit, cluster = d$cluster)))),
  jackknife = each_fit(function(fit) cr3(fit)$SE * sqrt(13 / 14)),
  dof = each_fit(function(fit) cr3(fit)$df_Satt)
), brier = list(jackknife = cr3(mean_fit)$SE * sqrt(13 / 14), dof = cr3(mean_fit)$df_Satt))

design <- svydesign(~cluster, weights = ~w, data = d)
weighted <- list(
  svyglm(y ~ offset(L), design, family = quasibinomial, control = exact),
  svyglm(y ~ L, design, family = quasibinomial, control = exact),
  svyratio(~y, ~p, design),
  svymean(~ I((y - p)^2), design)
)
out$survey <- list(
  estimate = unname(unlist(lapply(weighted, coef))), se = unname(unlist(lapply(weighted, SE)))
)

curves <- lapply(d[c("p", "q", "tied")], function(x) roc(d$y, x, quiet = TRUE))
out$auc <- lapply(curves, function(x) list(estimate = as.numeric(auc(x)), se = sqrt(var(x))))
out$auc_difference_z <- unname(roc.test(curves$q, curves$p, paired = TRUE)$statistic)

validated <- function(p, y) as.list(val.prob(p, y, pl = FALSE)[c("Eavg", "E90", "Emax", "S:z", "U:Chi-sq")])
# val.prob interpolates over 1% of the range, which is coarse when events are rare.
smooth <- lowess(d$rare, d$y_rare, iter = 0, delta = 0)
gap <- abs(smooth$y - smooth$x)
out$rare_lowess <- c(mean(gap), unname(quantile(gap, 0.9)), max(gap))
out$val_prob <- list(
  p = validated(d$p, d$y), tied = validated(d$tied, d$y), rare = validated(d$rare, d$y_rare)
)
knots <- quantile(d$L, c(0.05, 0.35, 0.65, 0.95), type = 1)
at <- c(0.1, 0.3, 0.5, 0.8)
spline <- glm(y ~ rcspline.eval(L, knots, inclx = TRUE), binomial, d, control = exact)
out$spline <- c(list(at = at), lapply(predict(spline, list(L = qlogis(at)), "response", se.fit = TRUE)[1:2], unname))

# Between two tied times: Score() drops those censored exactly at the horizon, whom we count as event-free.
scored <- function(data) {
  found <- Score(list(p = data$p, q = data$q), Hist(time, state) ~ 1, data, times = 5.1, cause = 1, null.model = FALSE)
  list(
    brier = found$Brier$score$Brier[1], brier_se = found$Brier$score$se[1],
    auc = found$AUC$score$AUC[1], auc_se = found$AUC$score$se[1],
    difference = found$Brier$contrasts$delta.Brier, difference_se = found$Brier$contrasts$se
  )
}
single <- transform(d, state = as.integer(state == 1))
km <- summary(survfit(Surv(time, state) ~ 1, single), times = 5)
aj <- summary(survfit(Surv(time, factor(state)) ~ 1, d), times = 5)
out$censored <- c(scored(single), observed = 1 - km$surv, observed_se = km$std.err)
out$competing <- c(scored(d), observed = aj$pstate[, 2], observed_se = aj$std.err[, 2])

pooled <- function(k, tau) {
  se <- round(runif(k, 0.04, 0.3), 4)
  estimate <- round(rnorm(k, 0.9, sqrt(tau^2 + se^2)), 4)
  fit <- rma(estimate, sei = se, test = "adhoc", control = list(threshold = 1e-12, maxiter = 1000))
  reach <- predict(fit, pi.type = "riley")
  list(studies = list(estimate = estimate, se = se), pooled = list(
    estimate = c(fit$beta), se = fit$se, lower = fit$ci.lb, upper = fit$ci.ub, tau2 = fit$tau2,
    i2 = fit$I2 / 100, pi_lower = reach$pi.lb, pi_upper = reach$pi.ub
  ))
}
out$metafor <- Map(pooled, c(3, 5, 12, 30, 8), c(0.3, 0.2, 0.1, 0.15, 0))

# Strata with a domain that lacks some of their units.
d$stratum <- c(1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4)[d$cluster]
domain <- subset(svydesign(~cluster, strata = ~stratum, weights = ~w, data = d), cluster %% 5 != 0 & q > 0.25)
in_domain <- list(
  svyglm(y ~ offset(L), domain, family = quasibinomial, control = exact),
  svyglm(y ~ L, domain, family = quasibinomial, control = exact),
  svyratio(~y, ~p, domain), svymean(~ I((y - p)^2), domain)
)
out$strata <- list(
  estimate = unname(unlist(lapply(in_domain, coef))), se = unname(unlist(lapply(in_domain, SE))), dof = degf(domain)
)

imputed <- lapply(c(0, 0.25, 0.5, 1), function(a) glm(y ~ qlogis(a * q + (1 - a) * p), binomial, d, control = exact))
for (i in 1:4) names(imputed[[i]]$coefficients) <- c("a", "b")
rubin <- summary(mice::pool(imputed), conf.int = TRUE)
out$mice <- list(estimate = rubin$estimate, se = rubin$std.error, dof = rubin$df, lower = rubin[["2.5 %"]], upper = rubin[["97.5 %"]])

# Kaplan-Meier within 8 classes of risk, which is the cube root of 600. They narrow towards the ends.
class <- cut(d$p, c(0, quantile(d$p, round((1 - cos(pi * 1:7 / 8)) / 2, 12), type = 1), 1))
within <- summary(survfit(Surv(time, factor(state)) ~ class, d), times = 3)
out$by_risk <- list(share = as.numeric(table(class)) / n, risk = within$pstate[, 2], se = within$std.err[, 2])

# Small centres, each with its own level and slope.
centre <- rep(1:80, sample(12:120, 80, replace = TRUE))
L <- rnorm(length(centre), -2.6, 1.1)
small <- data.frame(centre, p = round(plogis(L), 4))
small$L <- qlogis(small$p)
small$y <- rbinom(length(L), 1, plogis(rnorm(80, -0.1, 0.4)[centre] + small$L))
write.csv(small[c("centre", "p", "y")], "centres.csv", row.names = FALSE)
level <- lme4::glmer(y ~ 1 + (1 | centre), small, binomial, offset = L, nAGQ = 10)
line <- lme4::glmer(y ~ L + (1 | centre), small, binomial, nAGQ = 10)
out$lme4 <- list(
  estimate = unname(c(lme4::fixef(level), lme4::fixef(line)[2])),
  se = sqrt(c(vcov(level)[1, 1], vcov(line)[2, 2])), tau2 = lme4::VarCorr(level)$centre[1]
)

packages <- c("mice", "lme4", "sandwich", "clubSandwich", "rms", "pROC", "metafor", "survey", "riskRegression", "survival")
out$versions <- c(R = as.character(getRversion()), sapply(packages, function(x) list(as.character(packageVersion(x)))))
jsonlite::write_json(out, "frozen.json", auto_unbox = TRUE, digits = NA, pretty = TRUE)
