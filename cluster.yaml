# An autoscaling Ray cluster on AWS. docs/clusters.md goes from `ray up` to `ray down`.
cluster_name: prostaray
max_workers: 9
upscaling_speed: 10
idle_timeout_minutes: 2
auth_mode: token

# Ray's security group lets in SSH, and traffic between these machines. Nothing else is open.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: prostaray

# Only the libraries are installed. The package itself comes with each job's working directory.
file_mounts:
  ~/prostaray/constraints.txt: constraints.txt
setup_commands:
  - pip install --no-deps "$(grep '^torch==' ~/prostaray/constraints.txt)+cpu" --index-url https://download.pytorch.org/whl/cpu
  # The image's pyOpenSSL fails with a newer cryptography, and boto3 with it. Nothing here needs it.
  - &libraries pip uninstall -y pyopenssl && pip install -r ~/prostaray/constraints.txt
  - &imports python -c "import ray.autoscaler._private.aws.node_provider, ray.data, mlflow, SimpleITK, torch"
head_setup_commands: []
worker_setup_commands: []

head_node_type: head
available_node_types:
  # The driver lives here, so it is no spot machine. It offers no CPU, which keeps work on the workers.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.2xlarge
      # Amazon's current image with Docker and an NVIDIA driver for CUDA 13, in any region. Ray's default has CUDA 11.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 5
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_image: rayproject/ray:2.61.0-py311-gpu
    # These replace the set-up below. Without a GPU that torch can use, the worker never joins.
    worker_setup_commands:
      - *libraries
      - *imports
      - python -c "import torch; ones = torch.ones(1, 8, 8, 8, device='cuda'); print(torch.conv2d(ones, ones).item())"
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      # The head's profile, which `ray up` creates. Workers read scans from S3 when they segment and score.
      IamInstanceProfile: &profile {Name: ray-autoscaler-v1}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: c7i.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      IamInstanceProfile: *profile

# Without a grace period, cases that overflow a machine's object store go to its disk at once.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:// RAY_oom_grace_period_s=0
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_oom_grace_period_s=0
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
