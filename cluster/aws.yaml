# An on-demand head, and workers on spot instances. Set REGISTRY, the two instance profiles, and AMI: one with Docker
# and a current NVIDIA driver. A private registry needs a `docker login` under `initialization_commands`. Then:
#   ray up cluster/aws.yaml           makes a token, and gives it to every node
#   ray dashboard cluster/aws.yaml    forwards port 8265 over SSH, the only port that is open
cluster_name: unidist
max_workers: 18
idle_timeout_minutes: 15  # GPUs should outlast the pauses between stages.

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # Between zones, gradients are slower, and are charged for.
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: REGISTRY/unidist:cuda
  container_name: unidist

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # The head has the driver, and no other work.
    node_config:
      InstanceType: r6i.2xlarge
      ImageId: AMI
      # s3-policy.json, and the right to start instances and to pass them the workers' role.
      IamInstanceProfile: {Name: unidist-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}
  cpu:  # checks images and computes merge costs
    min_workers: 0
    max_workers: 2
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      ImageId: AMI
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: unidist-worker}  # s3-policy.json alone
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 48, GPU: 4}
    docker:
      worker_run_options: [--gpus=all]
    node_config:
      InstanceType: g5.12xlarge
      ImageId: AMI
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: unidist-worker}  # s3-policy.json alone
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}

# The image has everything. Left out, these would install a nightly Ray.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
