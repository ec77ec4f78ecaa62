# @package _global_
# Each feature on the best exposure and on its best dotmo operator. HardNet, DISK and LightGlue are left out.
defaults:
  - override /protocol: pixels

operators: [exposure, bandpass, cnn, pyramid, corners]
protocol:
  columns: [score, stock]
  frames: 3
  keypoints: 1000
feature_names:
  [sift, rootsift, rootsift+zca, rsift_pca, dsp_sift, pca_sift, gloh, liop, lbp, surf, kaze, akaze, daisy, vgg, brief,
   orb, brisk, freak, latch, boostdesc, ldahash, iidog+sift, harris+sift, harris_laplace+sift, harris_affine+dsp_sift,
   hessian+sift, hessian_affine+dsp_sift, fast_hessian+surf, fast+sift, susan+sift, mser+sift, msd+sift, brisk+brisk,
   tilde+sift, tfeat, keynet+tfeat, keynet_affnet+tfeat, aliked]
