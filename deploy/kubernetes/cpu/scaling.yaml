# Needs KEDA. It never starts more workers than the topic has partitions.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: veristream
spec:
  scaleTargetRef: {name: veristream}
  minReplicaCount: 1
  maxReplicaCount: 6
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Workers that keep up have no lag, and each change rebalances the group: shrink slowly.
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
            - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: VERISTREAM_KAFKA
        consumerGroup: veristream
        topic: posts
        lagThreshold: "1000"  # waiting posts for each worker
        offsetResetPolicy: earliest
