commands: [run, plan, examples, report, compare, analyze, dashboard]
analyze options: [size, seed, place, total, batch_size, percent, offset, horizon, baseline]
analyze columns: [size, seed, updates, val, train, epochs, group, split]
presets: [bits_gpt, bits_quick, addition, addition_cpu, grokking, grokking_phases, mlp_10k, mlp_30k, mlp_90k,
  mlp_vs_transformer, multiplication, multiplication_cpu, nw_cpu, nw_depth, nw_l4, nw_l5, nw_quick, nw_suffix,
  nw_suffix_cpu, scaling, sweet_spot_addition, sweet_spot_multiplication, sweet_spot_nw_cpu, sweet_spot_nw_l5,
  sweet_spot_nw_unseen, sweet_spot_quick, table_order, transformer_128k, transformer_32k, transformer_64k,
  transformer_ff4, lora_capacity, nw_narrow, nw_narrow_unseen, nw_repeated, sweet_spot_addition_narrow,
  sweet_spot_nw_narrow, sweet_spot_nw_narrow_unseen, finetune_towns, cover, double_descent, forgetting,
  forgetting_adapter, random_labels, membership, nw_sweet_spot, example_file, example_metric, example_model]
memlab.run: [overrides, config_dir, study, model, tokenizer, data, validation, target, settings, sweep,
  out]
memlab.load: [out]
memlab.analyze: [files, out, levels, columns, options]
memlab.CrossingRecorder: [train, levels, stop_when_crossed, percent]
memlab.live_trials: [stack]
memlab.study.Study: []
memlab.tasks.base.Task: [suffix_bits, noise, zipf, repeated_size, repeated_share, random_labels]
memlab.analysis.sweet_spot.find_sweet_spot: [sizes, updates, censored, alpha, step, seeds]
memlab.analysis.sweet_spot.find_speedup: [sizes, updates, censored, alpha, step, seeds]
memlab.analysis.separability.linear_ceiling: [inputs, targets, vocabulary]
memlab.models.specs.MLPSpec: [num_layers, hidden_size, budget]
memlab.models.specs.TransformerSpec: [num_layers, hidden_size, num_heads, d_ff, dropout, positions, budget]
memlab.models.specs.GPTSpec: [depth, num_layers, hidden_size, num_heads, d_ff, dropout, budget]
memlab.models.hf.HFSpec: [architecture, config, budget, budget_solves, unused, dropout]
memlab.tasks.random_mapping.RandomMapping: [suffix_bits, noise, length, vocabulary, target_length, target_vocabulary,
  distinct_targets, zipf, repeated_size, repeated_share, random_labels]
memlab.tasks.file.FileTask: [suffix_bits, noise, entropy, path, validation_path, tokens, held_out, columns,
  separator, zipf, repeated_size, repeated_share, drop_clashes, new_path, template, prefix, random_labels,
  drop_missing, standardize]
memlab.tasks.gaussian.Gaussian: [dimension, classes, pool, suffix_bits, noise, random_labels, zipf, repeated_size,
  repeated_share]
memlab.tasks.packaged.Digits: [held_out, suffix_bits, noise, random_labels, zipf, repeated_size, repeated_share,
  entropy, path, validation_path, new_path, tokens, columns, separator, drop_clashes, template, prefix,
  drop_missing, standardize]
memlab.tasks.packaged.MNIST1D: [noise, suffix_bits, random_labels, zipf, repeated_size, repeated_share,
  entropy, path, validation_path, new_path, tokens, held_out, columns, separator, drop_clashes, template,
  prefix, drop_missing, standardize]
memlab.tasks.modular.Modular: [suffix_bits, noise, held_out, split, modulus, operation, zipf, repeated_size,
  repeated_share, random_labels]
memlab.tasks.arithmetic.Addition: [suffix_bits, noise, held_out, split, digits, zipf, repeated_size, repeated_share,
  random_labels]
memlab.tasks.arithmetic.Multiplication: [suffix_bits, noise, held_out, split, digits, zipf, repeated_size,
  repeated_share, random_labels]
memlab.tasks.needleman_wunsch.NeedlemanWunsch: [suffix_bits, noise, held_out, split, length, alphabet,
  encoding, order, match, mismatch, gap, zipf, repeated_size, repeated_share, random_labels]
memlab.tasks.smith_waterman.SmithWaterman: [suffix_bits, noise, held_out, split, length, alphabet, encoding,
  order, match, mismatch, gap, zipf, repeated_size, repeated_share, random_labels]
memlab.tasks.edit_distance.EditDistance: [suffix_bits, noise, held_out, split, length, alphabet, encoding,
  order, zipf, repeated_size, repeated_share, random_labels]
memlab.training.protocol.Protocol: [lr, schedule, final_lr_ratio, warmup_updates, beta1, beta2, eps, weight_decay,
  clip, batch_size, last_batch, max_epochs, max_updates, eval_every, plateau_patience, plateau_delta,
  precision, micro_batch, lr_search, double_budget, optimizer, min_eval_every, rehearse]
memlab.studies.threshold.ThresholdStudy: [first_size, max_size, fit_accuracy, resolution, rerun_epochs]
memlab.studies.capacity.CapacityStudy: [first_size, max_size, fit_accuracy, trials, overload]
memlab.studies.bits.BitsStudy: [quantize]
memlab.studies.finetune.FinetuneStudy: [stop_at, text]
results.ask: [self, question, trial, max_tokens]
study/finetune.yaml: [study.stop_at, study.text, defaults, study, study._target_, save_weights]
protocol/finetune.yaml: [protocol.min_eval_every, protocol.rehearse, defaults, protocol, protocol.lr_search,
  protocol.warmup_updates, protocol.batch_size, protocol.max_epochs, protocol.max_updates, protocol.double_budget,
  protocol.eval_every]
memlab.studies.crossing.CrossingStudy: [levels, train_sample, stop_when_crossed]
memlab.studies.sweet_spot.SweetSpotStudy: [levels, train_sample, stop_when_crossed, level, min_size, max_size,
  max_trials, all_claims]
results.summary: [command, self]
results.figures: [self]
results.examples: [trial, self]
results.model: [trial, updates, self]
callbacks/device_stats.yaml: [device_stats, device_stats._target_]
callbacks/none.yaml: []
callbacks/timer.yaml: [timer, timer._target_, timer.duration, timer.duration.minutes, timer.verbose]
config.yaml: [defaults, seed, size, out, workers, device, stack_width, kernels, compile, metrics, names,
  save_weights, keep_state, profiler, checkpoint_seconds, hydra, hydra.mode, hydra.output_subdir, hydra.sweep,
  hydra.sweep.dir, hydra.sweep.subdir, until, max_seeds]
hydra/launcher/slurm.yaml: [defaults, name, cpus_per_task, timeout_min, max_num_timeout]
logger/csv.yaml: [_target_, save_dir]
logger/custom.yaml: [_target_]
logger/none.yaml: [mode]
logger/tensorboard.yaml: [_target_, save_dir, flush_secs]
logger/wandb.yaml: [_target_, mode, project, entity]
model/custom.yaml: [_target_]
model/gpt.yaml: [_target_, depth, num_layers, hidden_size, num_heads, d_ff, dropout, budget]
model/hf.yaml: [_target_, architecture, config, budget, budget_solves, dropout]
model/mlp.yaml: [_target_, num_layers, hidden_size, budget]
model/narrow_transformer.yaml: [defaults, hidden_size]
model/transformer.yaml: [_target_, num_layers, hidden_size, num_heads, d_ff, budget, dropout, positions]
protocol/converged.yaml: [protocol, protocol._target_, protocol.lr, protocol.lr_search, protocol.schedule,
  protocol.final_lr_ratio, protocol.warmup_updates, protocol.optimizer, protocol.beta1, protocol.beta2,
  protocol.eps, protocol.weight_decay, protocol.clip, protocol.batch_size, protocol.last_batch, protocol.micro_batch,
  protocol.max_epochs, protocol.max_updates, protocol.double_budget, protocol.eval_every, protocol.plateau_patience,
  protocol.plateau_delta, protocol.precision, preset, preset.dropout]
protocol/converged_short.yaml: [defaults, protocol, protocol.batch_size, protocol.max_updates]
protocol/exposures.yaml: [defaults, protocol, protocol.max_epochs, protocol.max_updates, protocol.double_budget,
  protocol.eval_every]
protocol/memorization.yaml: [_target_, lr, lr_search, schedule, final_lr_ratio, warmup_updates, optimizer,
  beta1, beta2, eps, weight_decay, clip, batch_size, last_batch, micro_batch, max_epochs, max_updates,
  double_budget, eval_every, plateau_patience, plateau_delta, precision]
protocol/sweet_spot.yaml: [_target_, lr, lr_search, schedule, final_lr_ratio, optimizer, beta1, beta2,
  weight_decay, batch_size, micro_batch, max_epochs, max_updates, double_budget, eval_every, plateau_patience,
  plateau_delta, warmup_updates, eps, clip, last_batch, precision]
study/bits.yaml: [defaults, _target_, quantize]
study/capacity.yaml: [defaults, _target_, first_size, max_size, fit_accuracy, trials, overload]
study/crossing.yaml: [defaults, _target_, levels, train_sample, stop_when_crossed]
study/custom.yaml: [_target_, defaults]
study/sweet_spot.yaml: [defaults, _target_, level, min_size, max_size, max_trials, all_claims, levels,
  train_sample, stop_when_crossed]
study/threshold.yaml: [_target_, first_size, max_size, resolution, fit_accuracy, rerun_epochs]
task/addition.yaml: [_target_, digits, held_out, split, suffix_bits, noise, zipf, repeated_size, repeated_share,
  random_labels]
task/custom.yaml: [_target_, length, min_length, vocabulary, target_length, target_vocabulary, held_out,
  split, suffix_bits, noise, entropy, zipf, repeated_size, repeated_share, random_labels]
task/edit_distance.yaml: [_target_, length, alphabet, encoding, order, held_out, split, suffix_bits, noise,
  zipf, repeated_size, repeated_share, random_labels]
task/file.yaml: [_target_, path, tokens, validation_path, held_out, suffix_bits, noise, entropy, columns,
  columns.input, columns.target, columns.group, separator, columns.count, zipf, repeated_size, repeated_share,
  drop_clashes, template, prefix, new_path, random_labels, columns.keep, drop_missing, standardize]
task/modular.yaml: [_target_, modulus, operation, held_out, split, suffix_bits, noise, zipf, repeated_size,
  repeated_share, random_labels]
task/multiplication.yaml: [_target_, digits, held_out, split, suffix_bits, noise, zipf, repeated_size,
  repeated_share, random_labels]
task/needleman_wunsch.yaml: [_target_, length, alphabet, match, mismatch, gap, encoding, order, held_out,
  split, suffix_bits, noise, zipf, repeated_size, repeated_share, random_labels]
task/random_mapping.yaml: [_target_, length, vocabulary, target_length, target_vocabulary, distinct_targets,
  suffix_bits, zipf, repeated_size, repeated_share]
task/smith_waterman.yaml: [_target_, length, alphabet, match, mismatch, gap, encoding, order, held_out,
  split, suffix_bits, noise, zipf, repeated_size, repeated_share, random_labels]
trials.csv: [seed, size, outcome, updates, epochs, loss, exact_match, val, seen_target_share, bits_stored,
  seconds, budget, doubled, parameters, trial, protocol.lr, protocol.max_epochs, protocol.max_updates,
  configuration, used, bits_raw]
bits.csv: [peak_size, peak_bits, peak_bits_per_parameter, parameters, lower_bound, configuration, peak_bits_per_parameter_low,
  peak_bits_per_parameter_high, shape, peak_bits_raw]
bits_by_size.csv: [size, weight_bits, seeds, entropy, bits_stored, bits_per_parameter, bits_per_parameter_low,
  bits_per_parameter_high, share_kept, share_kept_low, share_kept_high, exact_match, membership_auc, epochs,
  parameters, protocol.lr, configuration, bits_raw]
thresholds.csv: [seed, threshold, first_failure, lower_bound, parameters, bits_per_parameter, probes,
  finished, threshold_doubled, lower_bound_doubled, failed_plateau, failed_budget, failed_diverged, set_by,
  warning, protocol.lr, configuration]
threshold_summary.csv: [seeds, mean, median, std, published_mean, published_median, published_std, parameters,
  bits_per_parameter, unfinished, mean_doubled, lower_bounds_doubled, set_by_plateau, set_by_budget, set_by_diverged,
  set_by_last_batch, set_by_resolution, protocol.lr, configuration]
comparisons.csv: [setting, baseline, value, measure, split, level, size, ratio, ratio_low, ratio_high,
  p_value, verdict, reason, question, tests, baseline_configuration, configuration, difference, difference_low,
  difference_high]
capacity.csv: [n50, n50_low, n50_high, spread, trials, parameters, bits_per_parameter, n50_doubled, doubling,
  doubling_low, doubling_high, failed_plateau, failed_budget, failed_diverged, set_by, warning, unfinished,
  protocol.lr, reason, doubling_verdict, doubling_reason, configuration]
lr_search.csv: [seed, size, outcome, updates, epochs, loss, exact_match, seconds, protocol.lr, configuration,
  chosen, val]
curves.csv: [seed, size, updates, epochs, loss, train, val, configuration, suffix, gap]
crossings.csv: [seed, size, split, level, updates, epochs, censored, configuration]
cells.csv: [seed, size, split, position, accuracy, configuration]
crossing_summary.csv: [size, split, level, runs, crossed, median, restricted_mean, published_mean, unfinished,
  median_high, configuration]
sweet_spot.csv: [level, critical_size, sweet_spot, slowdown, slowdown_low, slowdown_high, p_value, verdict,
  sizes_crossed, unfinished, reason, question, configuration, critical_size_low, critical_size_high, least_crossed,
  above_ratio, above_verdict, trials, trials_needed, fastest_low, fastest_high, above_size, above_low,
  above_high]
train_speedup.csv: [level, from_size, to_size, ratio, p_value, verdict, unfinished, reason, question,
  configuration, ratio_low, ratio_high]
phases.csv: [size, level, runs, neither, memorized, phase, configuration, generalized]
gap.csv: [size, level, runs, val, gap, train, suffix, configuration]
scaling.csv: [measure, models, exponent, exponent_low, exponent_high, coefficient, model.hidden_size,
  configuration, chi_square, p_value]
model/pretrained.yaml: [_target_, source, lora, lora.rank, lora.alpha, lora.modules, lora.layers, answers,
  chat]
task/phone_book.yaml: [_target_, syllables, digits, suffix_bits, zipf, repeated_size, repeated_share]
memlab.models.pretrained.PretrainedSpec: [source, lora, answers, chat, unused]
memlab.tasks.phone_book.PhoneBook: [suffix_bits, noise, zipf, repeated_size, repeated_share, syllables,
  digits, random_labels]
effects.csv: [setting, kind, baseline, value, measure, split, level, ratio, ratio_low, ratio_high, p_value,
  verdict, reason, per, other, other_baseline, other_value, question, difference, difference_low, difference_high,
  title]
memlab.studies.final.FinalStudy: [measure, train_sample]
study/final.yaml: [study, study._target_, study.measure, study.train_sample, protocol, protocol.double_budget]
final.csv: [size, seed, measure, before, value, updates, configuration]
memlab.studies.forgetting.ForgettingStudy: [new_size, new_updates, new_lr, replay, new_warmup]
study/forgetting.yaml: [study.new_size, study.new_updates, study.new_lr, study.replay, defaults, study,
  study._target_, study.new_warmup]
protocol/forgetting.yaml: [defaults, protocol, protocol.lr_search, protocol.schedule, protocol.warmup_updates,
  protocol.batch_size, protocol.max_epochs, protocol.max_updates, protocol.double_budget]
task/digits.yaml: [_target_, held_out, suffix_bits, noise, random_labels, zipf, repeated_size, repeated_share]
task/gaussian.yaml: [_target_, dimension, classes, pool, suffix_bits, zipf, repeated_size, repeated_share]
task/mnist1d.yaml: [_target_, suffix_bits, noise, random_labels, zipf, repeated_size, repeated_share]
memlab.Measure: [name, kind, better, title, examples, split, group]
memlab.AtLeast: [value]
memlab.studies.membership.MembershipStudy: [models, stop_at]
protocol/membership.yaml: [defaults, protocol, protocol.lr_search, protocol.warmup_updates, protocol.batch_size,
  protocol.max_updates, protocol.double_budget, protocol.eval_every]
protocol/membership_pretrained.yaml: [defaults, preset, preset.stop_at]
study/membership.yaml: [defaults, study, study._target_, study.models, study.stop_at]
