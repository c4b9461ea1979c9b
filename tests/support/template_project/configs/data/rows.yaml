_target_: src.parts.Table
data_dir: ${paths.data_dir}
sub_dir: train
download_dir: downloads
batch_size: 4
